"""Ways to use the loop: once, for the parts of a sum in turn, or with a teacher."""
