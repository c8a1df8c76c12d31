"""The environments again, as structs that compile. Each draws and rounds exactly as the original does."""
