"""Models trained elsewhere: their files, their inputs, and the operators that they call."""
