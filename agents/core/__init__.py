"""What a rule is: its hooks and their order, its settings, its schedules and its exploration."""
