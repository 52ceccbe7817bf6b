"""Write the folders that hold answers, and read them back. No loader and no policy writer imports this.

A task spec is applied to each episode's annotations (`spans`, `values`, `recalls`, `tables`). `writer`
stores the result in the analysis folder. `reader` opens that folder, and `labels` makes training targets.
"""
