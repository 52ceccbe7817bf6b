"""This package serves a policy to the evaluators of the benchmarks, with the history that it was trained on.

A request passes through these modules, in this order:

    server          accepts the connection, and checks the API key
    messages        decodes the bytes into a dict with arrays
    conversation    finds out which protocol the client speaks
    protocols       turns the client's keys into those of a sample
    served_episode  adds the steps to the history buffer, and calls the policy
    log             records the episode once it has ended
"""
