"""One `Node` class for each kind of collection."""
