"""What the tests share. `plugin` holds the fixtures."""
