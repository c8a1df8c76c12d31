"""Making a user's compiled code compute what Python would."""
