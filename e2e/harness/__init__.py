"""What the end-to-end tests, `conform` and `compare` share. All of it runs through `cluster exec`."""
