"""Working with anyone's environment: looking inside it, copying it, seeding it, and vectors of it."""
