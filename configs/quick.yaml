# A first look: coordination benchmark configs/quick.yaml --out runs/quick
seeds: [0, 1]
episodes: 48
methods: [novice, expert, random, max_prob, margin, entropy, knn, auto]
validation: ["true", simulated]
train_steps: 40_000
tasks:
  - name: door-key
    train_env: MiniGrid-DoorKey-5x5-v0
    test_env: MiniGrid-DoorKey-8x8-v0
  - name: lava-gap
    train_env: MiniGrid-LavaGapS5-v0
    test_env: MiniGrid-LavaGapS7-v0
