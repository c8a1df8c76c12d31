"""One algorithm in each file. Equation numbers are those of Sutton and Barto, Reinforcement Learning, 2nd edition."""
