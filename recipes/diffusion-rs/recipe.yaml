context:
  version: "0.1.20"  # crate/Cargo.toml asks for the same version of diffusion-rs
  archs: ${{ cuda_arch_list if feature == "cublas" else amdgpu_targets if feature == "hipblas" else "" }}
  # ggml passes over a Vulkan device that the CPU emulates, unless it is named.
  suite: ${{ 'diffusion-rs suite --junit "%PIPELINE_JUNIT%"' if win else 'GGML_VK_VISIBLE_DEVICES=0 diffusion-rs suite --junit "$PIPELINE_JUNIT"' }}

package:
  name: diffusion-rs${{ "-" ~ feature if feature != "none" }}
  version: ${{ version }}

source:
  path: crate

build:
  number: 0
  skip:
    - feature == "metal" and not osx
    - feature == "cublas" and osx
    - feature in ["hipblas", "sycl"] and not linux
  script:
    file: build
    env:
      CARGO_FLAGS: --locked${{ " --features " ~ feature if feature != "none" }}
      CMAKE_GENERATOR: Ninja

requirements:
  build:
    - ${{ compiler("rust") }}
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
    - clang 19.*     # for bindgen
    - libclang 19.*
    - if: feature == "vulkan"
      then: shaderc
    - if: feature == "cublas"
      then: ${{ compiler("cuda") }}
    - if: feature == "hipblas"
      then: [clangxx 19.*, clang-tools 19.*, lld 19.*, llvm-tools 19.*, rocm-device-libs 6.*]
    - if: feature == "sycl"
      then: dpcpp_${{ target_platform }} 2025.3.*
  host:
    - if: feature == "vulkan"
      then: [libvulkan-headers, libvulkan-loader, spirv-headers]
    - if: feature == "cublas"
      then: [cuda-cudart-dev, libcublas-dev]
    - if: feature == "cublas" and linux
      then: [cuda-cudart-static, cuda-driver-dev]
    - if: feature == "hipblas"
      then: [hip-runtime-amd, hipblas, rocblas]
    - if: feature == "sycl"
      then: [mkl-devel-dpcpp 2025.3.*, mkl-static 2025.3.*, onednn, tbb-devel]
  run:
    - if: feature == "vulkan" and osx
      then: moltenvk
    - if: feature == "cublas"
      then: __cuda >=${{ (cuda_compiler_version | split("."))[0] }}
  # Every sibling installs the same program.
  run_constraints:
    - ${{ "diffusion-rs <0a0" if feature != "none" }}
    - ${{ "diffusion-rs-vulkan <0a0" if feature != "vulkan" }}
    - ${{ "diffusion-rs-metal <0a0" if feature != "metal" }}
    - ${{ "diffusion-rs-cublas <0a0" if feature != "cublas" }}
    - ${{ "diffusion-rs-hipblas <0a0" if feature != "hipblas" }}
    - ${{ "diffusion-rs-sycl <0a0" if feature != "sycl" }}

tests:
  - package_contents:
      bin: [diffusion-rs]
  - if: feature != "cublas"  # that build does not start without NVIDIA's driver
    then:
      script:
        - diffusion-rs --version
        - if: feature == "none"
          then: diffusion-rs suite
        - if: unix
          then:
            - diffusion-rs info > info.txt
            - if grep AVX info.txt; then echo "not built for the baseline CPU"; exit 1; fi
        - if: unix and feature == "none"
          then:
            - (diffusion-rs generate --model info.txt cat 2>&1 || test $? = 1) > error.txt
            - grep "cannot make an image" error.txt

about:
  homepage: https://github.com/newfla/diffusion-rs
  summary: Generates images with diffusion-rs and stable-diffusion.cpp
  license: MIT AND BSD-3-Clause
  license_file: [LICENSE, THIRD-PARTY.txt, "third-party/**/{LICEN[CS]E,COPYING,COPYRIGHT}*"]

extra:
  pipeline:
    compile_memory_gb: 4
    gpu:
      device: '${{ {"none": "", "cublas": "cuda", "hipblas": "rocm"}[feature] | default(feature) }}'
      archs: ${{ archs }}
      test: ${{ suite }}
      min_tests: 3
