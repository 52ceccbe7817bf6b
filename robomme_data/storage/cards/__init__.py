"""Write the two documents that describe a folder: its dataset card and its Croissant file.

The *card* is the folder's `README.md`, which the Hugging Face Hub shows. *Croissant* is a standard JSON
format for the metadata of datasets.

`card` renders the card from `templates/`, which has one template for each kind of folder. Both documents
are made from the same `facts`. The card shows a `film_strip`, and the `pictures` of the author's text.
"""
