"""Between trees and tables.

pyarrow is optional, so `verbs`, `values` and `parquet`, which have the public names,
import the other modules only when they are called.
"""
