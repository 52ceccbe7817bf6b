"""Write the two documents that describe a folder: its dataset card and its Croissant file.

`card` renders the card from `templates/`, which has one template for each kind of folder. Both documents
are made from the same `facts`.
"""
