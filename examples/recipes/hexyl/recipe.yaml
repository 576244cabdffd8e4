context:
  version: 0.17.0

package:
  name: hexyl
  version: ${{ version }}

source:
  url: pkg:cargo/hexyl@${{ version }}
  sha256: e0df0c7b9afa020673c0942ae257a938b257d79e6395d8f1b8b45898f3391c5e

build:
  number: 0
  script:
    - cargo install --locked --no-track --path . --root "$PREFIX"

requirements:
  build:
    - ${{ compiler('rust') }}
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}

tests:
  - script:
      - hexyl --version | grep ${{ version }}
      - printf hello | hexyl --color never | grep "68 65 6c 6c 6f"

about:
  summary: A command-line hex viewer
  license: MIT OR Apache-2.0
  license_file: [LICENSE-MIT, LICENSE-APACHE]
