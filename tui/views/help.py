"""How to read each view."""

ABOUT = {
    "fleet": (
        "Boxes in trouble come first, with the reason. In Load, solid bars (▁▄█) are the agent's "
        "own work, and hatching (░▒▓) is other programs'. Won is the range of the winners' speed- "
        "ups. Tab moves among the boxes, the tasks and the events."
    ),
    "field": (
        "A cell is all configs with those two values. It shows its best speed as a share of the "
        "device's best, or for all devices the mean of that, and where there is room, how many of "
        "its configs were tried. ● is an agent at work, · is untried, ✗ has only failed, ╳ is "
        "banned and * partly so. Each agent takes the greatest value - congestion - switching."
    ),
    "winners": (
        "A winner has beaten the baseline in fresh pairs, or else is tied. From is the strategy "
        "that proposed it, and a migrant is another search's winner. Each curve is a device's "
        "best so far; its letter is beside the device on the right."
    ),
    "trials": (
        "Speed is a share of that device's best, allowing for how fast the device was at the "
        "time. The filter takes words, such as `crash` or "
        "`BM=64`, or a rule, such as `BM >= 64 and BN < 32`, and the panels below follow it. A "
        "knob's share is what it explains alone, of the configs that the search chose to try."
    ),
    "bans": (
        "A ban binds running agents within two seconds. A stale one names something that its task "
        "no longer has. Agents suggest a ban where everything that they tried has failed."
    ),
    "advisors": (
        "A weight comes of measured cases alone, and is shared among judges that err alike. Bests "
        "are proposals that were the best of their search so far, and Winners have passed the "
        "gate. Traps is the share of false premises seen through, and Overthink the mean tokens "
        "of a right answer. ✗ marks a replica whose last request failed."
    ),
}
