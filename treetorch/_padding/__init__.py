"""What `pad=` means: the option that users write, one spec for each leaf, and its plain form."""
