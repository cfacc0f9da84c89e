"""Algorithm 1 of Mnih et al. 2015. Solves CartPole, or runs an Atari game at `nature-2015`."""

import argparse
import time

import numpy as np

import dqn_tf
from dqn_tf import Learner  # before Keras, so that dqn-tf enables oneDNN in TensorFlow

# isort: split
from keras.optimizers import Adam, RMSprop

ENV_COUNT, STEPS_PER_UPDATE, RETURN_WINDOW = 16, 4, 30

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("env", nargs="?", default="CartPole-v1", help="or an Atari game, such as pong")
parser.add_argument("--steps", type=int, default=50_000_000, help="the maximum step count")
parser.add_argument("--warmup-steps", type=int, help="default: 50000 on Atari, otherwise 1000")
parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

spec, rng = dqn_tf.make_env_spec(args.env), np.random.default_rng(args.seed)
if is_atari := spec.kind == "atari":  # Extended Data Table 1 of the paper
    capacity, batch_size, n_step, target_return = 1_000_000, 32, 1, np.inf
    epsilon = dqn_tf.LinearSchedule(1, 0.1, 1_000_000, delay_steps=args.warmup_steps or 50_000)
    network = dqn_tf.build_q_network(spec, seed=args.seed)
    optimizer = RMSprop(2.5e-4, rho=0.95, epsilon=0.01, centered=True)
    options = {"target_update_period": 2500, "average_loss": False}
else:
    capacity, batch_size, n_step, target_return = 100_000, 128, 5, 475
    epsilon = dqn_tf.LinearSchedule(1, 0.01, 20_000, delay_steps=args.warmup_steps or 1000)
    torso = dqn_tf.DenseTorso(layer_norm=True, standardize=True)
    network = dqn_tf.build_q_network(spec, torso, initializer="he", seed=args.seed)
    optimizer, options = Adam(5e-4), {"target_update_period": 100, "compile_train_step": True}

# Initialise the replay memory D, and the learner, which holds Q and its target network.
replay = dqn_tf.ReplayBuffer(spec, capacity, seed=args.seed)
learner = Learner(network, optimizer, precision=args.precision, **options)
envs, env_rngs = dqn_tf.VectorEnv(spec, ENV_COUNT), rng.spawn(ENV_COUNT)
atari_options = {"clip_rewards": is_atari, "life_loss_is_terminal": is_atari}
accumulators = [dqn_tf.NStepAccumulator(spec, n_step, 0.99, **atari_options) for _ in env_rngs]


def start_episode(index):
    frame = envs.reset(index, rng.integers(2**31), envs.get_emulator_state(index))
    accumulators[index].reset(frame)


for index in range(ENV_COUNT):
    start_episode(index)
returns, report_step, report_time = [], 0, time.monotonic()
for step in range(ENV_COUNT, args.steps + ENV_COUNT, ENV_COUNT):
    # With probability epsilon select a random action, and otherwise argmax Q.
    q_values = learner.compute_actor_q_values(envs.observations)
    actions = dqn_tf.select_epsilon_greedy_actions(q_values, epsilon(step), env_rngs)
    # Execute the actions, and store the transitions in D.
    for index, result in envs.step(dict(enumerate(actions))).items():
        replay.add(accumulators[index].add(actions[index], result))
        if result.is_done:
            returns.append(envs.episodes[index].episode_return)
            start_episode(index)
    # Take gradient steps on random minibatches. The learner copies Q to the target every C steps.
    if step > epsilon.delay_steps and len(replay):
        for _ in range(ENV_COUNT // STEPS_PER_UPDATE):
            learner.train_step(replay.sample(batch_size))
        learner.sync_actor_and_ema(ENV_COUNT // STEPS_PER_UPDATE)

    mean_return = np.mean(returns[-RETURN_WINDOW:] or np.nan)
    if step % 2000 == 0 or step >= args.steps or mean_return >= target_return:
        speed = (step - report_step) / (time.monotonic() - report_time)
        print(f"step {step}: mean return {mean_return:.1f}, {speed:.0f} steps/s", flush=True)
        report_step, report_time = step, time.monotonic()
    if mean_return >= target_return:
        break
envs.close()
