description: Every suite but quick, in one report.

include: [attention, flash, decode, irregular, night-sweep, matmul, bandwidth, transformer, fusion]
