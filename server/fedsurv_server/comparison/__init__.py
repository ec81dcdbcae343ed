"""``fedsurv compare``: which model suits a table, when all its rows are pooled."""
