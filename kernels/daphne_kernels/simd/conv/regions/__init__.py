"""A convolution with most of its taps in the padding, as a wide dilation leaves them.

The result is cut into regions whose outputs all have the same taps inside the image. Each region is
a product without padding, on the images with their channels last.
"""
