"""How each type comes apart and goes back together. The only package that imports optree."""
