"""Take a shell command apart without running any of it.

`scanner` cuts the text into simple commands. `analysis` follows the folder and the variables from one to the next, and
gives a step for each, with the help of `expansion` (what a word may become) and `programs` (what an argument means).
"""
