"""The classes that a rule subclasses: SB3's interface around it, and what families of rules share."""
