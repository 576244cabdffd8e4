recipes: [torchsort]
matrix:
  platform: [linux-64]
  python: [3.13]
  pytorch: [2.10]
  cuda: [12.9]
include:
  - {cuda_arch_list: "8.0"}
