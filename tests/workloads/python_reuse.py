"""Runs many functions whose code lies at one address, with no heap call between them.

Function `fN` allocates 1000 + N kB. Prints the number of addresses that the code had.
Python's own allocator must be in use.
"""

import types


def template(size):
    return bytes(size)


names = [f"f{number}" for number in range(50)]
addresses, kept = [0] * len(names), [None] * len(names)
for number, name in enumerate(names):
    function = types.FunctionType(template.__code__.replace(co_name=name), globals())
    addresses[number] = id(function.__code__)
    kept[number] = function((1000 + number) * 1000)
    del function
print(len(set(addresses)))
