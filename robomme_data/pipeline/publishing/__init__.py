"""Publish converted folders on the Hugging Face Hub.

`publish` runs the `checks`, plans a `release` for each folder with the help of `privacy`, and then lets
`upload` make the `remote` repository equal to that release.
"""
