"""What many seeds showed, as one table and its views."""
