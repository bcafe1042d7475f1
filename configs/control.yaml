# The second suite, without MiniGrid. It needs the box2d extra.
# coordination benchmark configs/control.yaml --out runs/control --workers 2
# Learning in the test needs more: run `methods: [apprentice]` with `episodes: 256`.
seeds: [0, 1, 2]
episodes: 64
validation: ["true", simulated]
share_tuning: true
methods:
  - novice
  - expert
  - ceiling
  - auto
  - {label: auto-500, score: auto, max_expert_calls: 500, validation: true}
  - {label: auto-5000, score: auto, max_expert_calls: 5000, validation: true}
  - {label: teach-1000, score: teach, max_expert_calls: 1000, validation: true}
  - {label: teach-2500, score: teach, max_expert_calls: 2500, validation: true}
  - {label: teach-5000, score: teach, max_expert_calls: 5000, validation: true}
  - {label: dagger-5000, score: dagger, max_expert_calls: 5000, validation: true}
  - {score: random, validation: true}
  - {score: max_prob, validation: true}
  - {score: wait, validation: true}
  - {score: rnd, validation: true}
  - {score: deep_svdd, validation: true}
  - {score: conformal, validation: true}
  - {score: safe_dagger, validation: true}
  - {score: lazy_dagger, validation: true}
  - {score: thrifty_dagger, validation: true}
hyperparameters: {n_steps: 128, batch_size: 256, n_epochs: 6, learning_rate: 0.002, gamma: 0.98}
tasks:
  - name: lander-wind
    train_env: LunarLander-v3
    train_env_kwargs: {max_episode_steps: 400}
    test_env: LunarLander-v3
    test_env_kwargs: {max_episode_steps: 400, enable_wind: true, wind_power: 8.0, turbulence_power: 1.0}
    expert: control_shifts:LanderPilot
    train_steps: 200_000
    hyperparameters: {n_steps: 256, batch_size: 256, n_epochs: 6, learning_rate: 0.002, gamma: 0.995}
    success_return: 200
  - name: lander-gravity
    train_env: LunarLanderContinuous-v3
    train_env_kwargs: {max_episode_steps: 400, gravity: -6.0}
    test_env: LunarLanderContinuous-v3
    test_env_kwargs: {max_episode_steps: 400, gravity: -11.0}
    expert: control_shifts:LanderPilot
    train_steps: 150_000
    hyperparameters: {n_steps: 256, batch_size: 256, n_epochs: 6, learning_rate: 0.002, gamma: 0.995}
    success_return: 200
  - name: long-pole
    train_env: cartpole_shift:make_env
    test_env: cartpole_shift:make_env
    test_env_kwargs: {half_length: 2.0, start_spread: 0.12}
    expert: cartpole_shift:Regulator
    train_steps: 30_000
    success_return: 200
  - name: heavy-pendulum
    train_env: control_shifts:pendulum
    train_env_kwargs: {mass: 0.5}
    test_env: control_shifts:pendulum
    test_env_kwargs: {mass: 1.3}
    expert: control_shifts:SwingUp
    train_steps: 60_000
    success_return: 60
  - name: thawed-lake
    train_env: control_shifts:lake
    test_env: control_shifts:lake
    test_env_kwargs: {season: thaw, grip: 0.9}
    expert: control_shifts:ValueIteration
    train_steps: 30_000
  # Here the expert is no better than the novice.
  - name: acrobot
    train_env: acrobot_shift:make_env
    test_env: acrobot_shift:make_env
    test_env_kwargs: {lower_mass: 2.0, lower_centre: 0.8}
    expert: acrobot_shift:pump
    train_steps: 100_000
    hyperparameters: {}
    costs: [0, 0.2, 0.4, 0.6, 0.8, 1.0]  # Returns are negative, so costs are given outright.
    success_return: -499
