"""The published policies for assortments, and for arms with several outcomes."""
