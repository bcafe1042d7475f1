"""The learning rule's constants, each with its reason. None is in reward units.

They steer what is learned next. A saved rule holds all that it acts by, so changing one of them
leaves its decisions as they were.
"""

# Rounds. The networks and the arms' chances change only from one round to the next.

#: A round has one episode for this many before it, so all updates cost a few times the last one.
EPISODES_FOR_ONE_MORE = 4
#: Two returns show an arm's noise. Beyond 128, waiting costs more than the update.
ROUND_SIZES = (2, 128)
#: Long stretches are slow to come and large to keep, so their rounds are shorter.
MOST_LONG_STRETCHES = 16
#: So many episodes beyond a round are not worth rounds of their own, which would be out of date.
BACKLOG = 16
#: Exploration halves within this many episodes, and never ends: the answers must cover new states.
EXPLORATION_HALF_LIFE, LEAST_EXPLORATION = 16, 0.06

# Memory. These also bound the time of an update.

#: Each of the two stores of steps stays under both, which is about 50 MB.
MOST_STEPS, MOST_NUMBERS = 50_000, 12_000_000
#: The returns that are kept. Older ones would weigh next to nothing.
MOST_RETURNS = 4096
#: Always and never asking anchor all other arms, so this many of their returns outlast the rest.
ANCHOR_RETURNS = 16

# Prices.

#: `calibrate` prepares for these multiples of the price, so that `at_cost` has rules to offer.
PRICE_RANGE = (0.35, 1.0, 2.0)
#: Free help needs a price too, to rank steps by: a share of what the expert earns a step.
#: `calibrate` then aims at the middle of the useful prices, and the learning rule at nearly none.
TUNING_PRICE, FREE_PRICE = 0.5, 0.05
#: Returns under this share of the cost of always asking count as 0, so that no square overflows.
NEGLIGIBLE_RETURNS = 1e-6

# The bandit. Sizes are in units of a typical return.

#: From eager to sparing: probabilities of disagreement, and gains counted in requests.
LEVELS: dict[str, tuple[float, ...]] = {
    "disagreement": (0.2, 0.5, 0.75, 0.9, 0.97, 0.995),
    "gain": (0.125, 0.25, 0.5, 1.0, 2.0, 4.0),
}
#: Without returns to go by, ask where the expert is three times as likely to differ as to agree.
FIRST_GUESS_LEVEL = 0.75
#: A distance is no probability. This power of a level's odds spreads it around the usual distance.
DISTANCE_SPREAD = 0.2
#: From always to never asking, requests are expected to fall early and returns late.
REQUEST_POWER, RETURN_POWER = 2, 3
#: How far from these trends an arm may lie.
REQUEST_DEPARTURE, RETURN_DEPARTURE = 0.25, 0.3
#: Where nothing has been earned yet, any arm may be the one that does.
LEAST_SPREAD = 0.3
#: Next to nothing is known of the two ends beforehand.
END_VARIANCE = 4
#: Arms about two levels apart still depart alike, but less so across scores or guards.
REACH, ACROSS_SCORES, ACROSS_GUARDS = 0.3, 0.5, 0.8
#: The variance that an arm shares with no other.
OWN_VARIANCE = 0.03
#: The networks improve, so an episode weighs its place in the record to this power.
RECENCY_POWER = 1.5
#: A few equal returns do not prove that there is no noise. The pooled noise is drawn towards this
#: by so many imagined episodes, and each arm's noise towards the pooled one.
NOISE, NOISE_EPISODES, POOLED_EPISODES = 0.2, 2, 4
#: Free help leaves nothing to save, so a mix must promise this much more than one agent alone.
FREE_HELP_LEAD = 0.15
#: Thompson sampling uses a little under the full doubt: there are few episodes in which to profit.
DOUBT = 0.8
#: Enough for chances within about 0.02.
DRAWS = 500
#: `calibrate` races the arms whose mean plus this many standard deviations is highest.
OPTIMISM = 0.5
#: An update moves the gain network more than the other one. So a gain arm that has not been played
#: since must lead the disagreement arms by this many standard deviations to be offered.
GAIN_LEAD = 0.5

# Caution: the share of episodes that take the first guess, since the returns are not to be trusted.

#: About this many episodes may try the novice alone before any of them has ended.
MOST_TRIALS_AT_ONCE = 64
#: An episode in which a person took over, or most requests were lost, adds this much. Caution then
#: fades over some episodes, so it keeps such episodes to about one in eight.
CAUTION_STEP, CAUTION_EPISODES = 0.5, 16
#: It builds up no further, so that it ends soon after its cause. Some episodes always test that.
MOST_CAUTION, MOST_GUESSED = 2.0, 0.9

# Noticing that a saved rule no longer fits.

#: Its first returns are compared with its last ones before it was saved.
NEW_RETURNS, OLD_RETURNS = 8, 64
#: Of the new ones, this many may be as good as ever: even a poor novice has luck.
LUCKY_RETURNS = 2
#: Beginning again costs return, so the fall must be large, and this unlikely to be chance.
LEAST_FALL, CHANCE_OF_FALL = 0.1, 1e-4

# The networks.

#: Until the returns say otherwise, a correction is worth this many requests.
PRIOR_GAIN = 4.0
#: Returns look some seven steps ahead before they trust the network.
LAMBDA = 0.85
#: The gain network's targets are of a size near this, which its first weights suit.
RETURN_SIZE = 4
#: No reward or price is larger than this in the network's units, or float32 would overflow.
LARGEST_TARGET = 100
#: Scores are rounded, so that the size of a batch cannot move one across a threshold.
DECIMALS = 9
#: Rates are high and decay is strong, because the updates are short and the answers few.
IMITATION = {"batch_size": 128, "rate": 5e-3, "decay": 0.1}
GAIN_SWEEP = {"steps": 50, "batch_size": 256, "rate": 3e-3, "decay": 0.3}
#: Training grows with the data: the least, one more for so many rows, and the most. A round starts
#: from the last one's weights, so it needs fewer steps than a fit from nothing.
ROUND_STEPS, FIT_STEPS, SWEEPS = (80, 40, 300), (300, 8, 2000), (2, 10_000, 5)
