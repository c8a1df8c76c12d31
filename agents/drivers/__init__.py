"""Who feeds a rule its steps, and the training loop that chooses among them."""
