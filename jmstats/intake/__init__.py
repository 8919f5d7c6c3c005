"""From frames and formulas to checked arrays. Every fault in the data is caught here, once."""
