"""Serve a policy to the evaluators of the benchmarks, with the inputs that it was trained on.

A request passes through these modules, in this order:

    server          accepts the connection, and checks the API key
    messages        decodes the bytes into a dict with arrays
    conversation    recognises which protocol the client speaks
    protocols       turns the client's keys into those of a sample
    served_episode  counts the steps, so that each is added exactly once
    episode_buffer  checks each step, and pushes it to the history buffer
    policy_pool     calls a policy whose state no other episode uses
    log             records the episode once it has ended
"""
