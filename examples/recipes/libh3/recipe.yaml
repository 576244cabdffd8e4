context:
  version: 4.5.0  # of the C library; h3 4.5.1 on PyPI bundles it

package:
  name: libh3
  version: ${{ version }}

source:
  url: pkg:pypi/h3@4.5.1
  sha256: be7fd86fcf742d23c7e7e249b5a416b5cb36ecc2b2169c585f7d7a17df7f7e66

build:
  number: 0
  script:
    # Without M_LIB, the installed CMake files would name libm by its path in the build environment.
    - >-
      cmake -S src/h3lib -B build -G Ninja $CMAKE_ARGS -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON
      -DBUILD_TESTING=OFF -DBUILD_BENCHMARKS=OFF -DBUILD_FUZZERS=OFF -DBUILD_FILTERS=OFF -DBUILD_GENERATORS=OFF
      -DENABLE_DOCS=OFF -DENABLE_FORMAT=OFF -DENABLE_LINTING=OFF -DM_LIB:STRING=m
    - cmake --build build -j $CPU_COUNT
    - cmake --install build

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - cmake
    - ninja
  run_exports:
    - ${{ pin_subpackage('libh3', upper_bound='x') }}

tests:
  - script:
      - cmake -S downstream -B build -G Ninja $CMAKE_ARGS
      - cmake --build build
      - build/cell | grep 8928308280fffff
    files:
      recipe: [downstream/]
    requirements:
      run:
        - ${{ compiler('c') }}
        - ${{ stdlib('c') }}
        - cmake
        - ninja
  - package_contents:
      lib: [h3]
      include: [h3/h3api.h]

about:
  summary: Hexagonal hierarchical geospatial index
  license: Apache-2.0
  license_file: src/h3lib/LICENSE
