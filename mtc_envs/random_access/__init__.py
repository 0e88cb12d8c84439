"""LTE contention-based random access under the overload scenario of 3GPP TR 37.868, with access class barring.

RAO stands for random-access opportunity, and RAR for random-access response. Times are in ms.
"""
