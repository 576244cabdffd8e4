context:
  version: "0.1.0"
  archs: ${{ cuda_arch_list if feature == "cublas" else amdgpu_targets if feature == "hipblas" else "" }}
  flags: --locked${{ " --features " ~ feature if feature != "none" }}

package:
  name: rust-backend${{ "-" ~ feature if feature != "none" }}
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
    - if: feature == "none"
      then:
        - cargo fmt --check
        - cargo test --locked --release
    - if: feature == "hipblas"
      then: export HIP_DEVICE_LIB_PATH="$BUILD_PREFIX/lib/amdgcn/bitcode"
    - if: feature == "sycl"
      then: export LIBRARY_PATH="$PREFIX/lib"
    - cargo install ${{ flags }} --no-track --path . --root "${{ "%LIBRARY_PREFIX%" if win else "$PREFIX" }}"
    # The licence that each crate declares, and the texts that it ships.
    - cargo tree ${{ flags }} --edges normal --prefix none --format "{p} {l}" > THIRD-PARTY.txt
    - cargo vendor --locked --quiet --respect-source-config --versioned-dirs third-party

requirements:
  build:
    - ${{ compiler("rust") }}
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - if: feature == "vulkan"
      then: shaderc
    - if: feature == "cublas"
      then:
        - ${{ compiler("cxx") }}
        - ${{ compiler("cuda") }}
    - if: feature == "hipblas"
      then: [clang 19.*, clang-tools 19.*, lld 19.*, llvm-tools 19.*, rocm-device-libs 6.*]
    - if: feature == "sycl"
      then:
        - ${{ compiler("cxx") }}
        - dpcpp_${{ target_platform }} 2025.3.*
  host:
    - if: feature == "sycl"
      then: intel-sycl-rt 2025.3.*
  run:
    - if: feature == "vulkan"
      then: libvulkan-loader
    - if: feature == "vulkan" and osx
      then: moltenvk
    - if: feature == "cublas"
      then:
        - libcublas
        - __cuda >=${{ (cuda_compiler_version | split("."))[0] }}
    - if: feature == "sycl"
      then: ${{ pin_compatible("intel-sycl-rt") }}
  # Every sibling installs the same program.
  run_constraints:
    - ${{ "rust-backend <0a0" if feature != "none" }}
    - ${{ "rust-backend-vulkan <0a0" if feature != "vulkan" }}
    - ${{ "rust-backend-metal <0a0" if feature != "metal" }}
    - ${{ "rust-backend-cublas <0a0" if feature != "cublas" }}
    - ${{ "rust-backend-hipblas <0a0" if feature != "hipblas" }}
    - ${{ "rust-backend-sycl <0a0" if feature != "sycl" }}
  ignore_run_exports:
    by_name:
      # It brings a driver for the CPU, on which a machine with no GPU would quietly compute.
      - dpcpp-cpp-rt

tests:
  - script:
      - rust-backend backend | ${{ "findstr" if win else "grep -x" }} ${{ "cpu" if feature == "none" else feature }}
      - if: feature == "none"
        then: rust-backend suite

about:
  summary: Multiplies matrices on the CPU, or through Vulkan, Metal, cuBLAS, hipBLAS or SYCL
  license: BSD-3-Clause
  license_file: [LICENSE, THIRD-PARTY.txt, third-party/*/LICENSE*]

extra:
  pipeline:
    gpu:
      device: '${{ {"none": "", "cublas": "cuda", "hipblas": "rocm"}[feature] | default(feature) }}'
      archs: ${{ archs }}
      test: rust-backend suite --junit "${{ "%PIPELINE_JUNIT%" if win else "$PIPELINE_JUNIT" }}"
      min_tests: 11
