"""Proves that a function is pure, and gives it a key, without running any of the job's code.

    proof ---> flow: follows values through each function's code ---> bytecode
                 '---> reach: reads what the function holds --------> listed, tokenizers, objects
      '---> libraries: digests the code and the settings that listed members reach
    All of them write what they have read, and the first thing that is not on the list, into `evidence`.

A value is *followed* while the code only takes its attributes, calls it or hands it to a Python function.
Then only what is read of it counts. Any other use makes it *escape*: all of it counts, and all its methods
must pass.
"""
