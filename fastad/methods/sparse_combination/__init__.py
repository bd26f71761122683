"""The method of Lu, Shi and Jia: sparse combination learning on spatiotemporal gradient cubes."""
