"""The gateway's real scheduling code in front of a model of SGLang, on a clock that skips all waiting.

It shows whether scheduling decides well. What that is worth on SGLang is measured by the routing benchmark.
"""
