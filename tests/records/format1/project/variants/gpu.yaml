schema: 1
recipes: [tested, waived, bundled]
matrix:
  cuda: [12.2]
