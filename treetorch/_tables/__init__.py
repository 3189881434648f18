"""Between trees and tables.

pyarrow is optional, so `verbs`, `values`, `table_view` and `parquet`, which have the public names,
import the other modules only when they are called.
"""
