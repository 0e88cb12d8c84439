"""Mobile robots choose their reporting rates, or their packets, before each slot's channel and urgency are revealed.

The setting is that of Chatzieleftheriou, Liu, Koutsopoulos, Bennis and Debbah, "Online Learning for Industrial IoT:
The Online Convex Optimization Perspective". Rates are in Hz, energy per report in mJ, and costs and budgets in mW.
"""
