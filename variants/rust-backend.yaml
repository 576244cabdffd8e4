recipes: [rust-backend]

matrix:
  platform: [linux-64, win-64, osx-arm64]
  feature: [none, vulkan]

# DPC++ needs glibc 2.28. The Linux cells all take it, because cells share compiled crates only on one toolchain.
include:
  - {platform: linux-64, c_stdlib_version: 2.28}
  - {platform: linux-64, c_stdlib_version: 2.28, feature: cublas, cuda: 12.9, cuda_arch_list: "7.5 9.0+PTX"}
  - {platform: linux-64, c_stdlib_version: 2.28, feature: hipblas, amdgpu_targets: gfx1100}
  - {platform: linux-64, c_stdlib_version: 2.28, feature: sycl}
  - {platform: win-64, feature: cublas, cuda: 12.9, cuda_arch_list: "7.5 9.0+PTX"}
  - {platform: osx-arm64, feature: metal}

# This cell runs `cargo fmt --check` and `cargo test`.
needs:
  - {feature: none}

names:
  none: {feature: none}
  vulkan: {feature: vulkan}
  metal: {feature: metal}
  cublas: {feature: cublas}
  hipblas: {feature: hipblas}
  sycl: {feature: sycl}
