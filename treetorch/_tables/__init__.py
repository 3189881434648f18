"""Between trees and tables. Only `verbs` may be imported without pyarrow."""
