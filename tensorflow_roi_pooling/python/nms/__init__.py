"""Non-max suppression.

`api` turns a user's arguments into the `NmsCall` of `call`. `native` runs that on the kernels, and
`portable` in stock ops. `overlap` and `kept` hold what the portable path shares with the kernels'
gradient and with the exports. `rotated` is the overlap of rotated boxes, and `pairs` its function.
"""
