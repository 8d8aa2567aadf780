"""The records, arm sets, histories and confidence sets, and the protocols that are written with them."""
