// Turns the server's records into the words that users read. The results are only for display:
// code that needs a fact reads it from the record.

import {
  STATES,
  groupHolders,
  inFlight,
  isAdvancing,
  isManaged,
  isTimeUp,
  mainWorkload,
  type HolderGroup
} from './facts';
import { joinWithDots, number, plural, size } from './format';
import { LIBRARIES } from './libraries';
import type {
  Cell,
  CellRef,
  Cluster,
  Counts,
  Frame,
  GpuUsage,
  Holder,
  Job,
  OtherWork,
  Profile,
  Task,
  Workload
} from './wire';

const OWN_CLUSTER_STATES = {
  stopped: 'Not running',
  starting: 'Starting',
  running: 'Running',
  stopping: 'Stopping',
  failed: 'Failed'
};

const EXISTING_CLUSTER_STATES = {
  stopped: 'Not connected',
  starting: 'Connecting',
  running: 'Connected',
  stopping: 'Disconnecting',
  failed: 'Not reached'
};

export function clusterStateName(state: Cluster['state'] | 'stopped', isExisting: boolean): string {
  return isExisting ? EXISTING_CLUSTER_STATES[state] : OWN_CLUSTER_STATES[state];
}

/** The words before a cluster's name in the panel, and the state that the dot beside them shows. */
export function clusterStatus(
  cluster: Cluster | null,
  isExisting: boolean
): { label: string; dot: Cluster['state'] | 'stopped' } {
  const state = cluster?.state ?? 'stopped';
  if (cluster && isTimeUp(cluster)) {
    return { label: 'Time is up:', dot: 'stopped' };
  }
  if (cluster?.state === 'running' && cluster.max_nodes && !cluster.nodes && !cluster.autoscales) {
    return { label: 'No nodes:', dot: 'stopped' };
  }
  const colon = cluster && (isExisting || state === 'failed') ? ':' : '';
  return { label: clusterStateName(state, isExisting) + colon, dot: state };
}

/** A private cluster has no profile that the user chose, so it is named after its notebook. */
export function clusterName(cluster: Cluster): string {
  if (!cluster.private) {
    return cluster.profile;
  }
  const [path] = cluster.attached;
  return path === undefined ? cluster.id : `${fileName(path)}'s cluster`;
}

/** Like `clusterName`, for a place where the notebook has just been named. */
export function clusterNameUnderNotebook(cluster: Cluster): string {
  if (!cluster.private) {
    return cluster.profile;
  }
  return cluster.existing ? cluster.id : 'its own cluster';
}

/** For example `1xA10 · 24 GB · simulated` or `auto · 2xA10 + 2xT4`. */
export function profileLabel(profile: Profile): string {
  const { name, gpu_memory, available, simulated, can_simulate } = profile;
  const models = Object.entries(profile.gpu_models).map(([model, count]) => `${count}x${model}`);
  // One size would be true of only some of the GPUs, and the name `auto` says nothing about them.
  const showsModels = models.length > 1 || name === 'auto';
  return joinWithDots([
    name,
    showsModels ? models.join(' + ') : gpu_memory && size(gpu_memory),
    (simulated || !available) && (can_simulate ? 'simulated' : 'unavailable')
  ]);
}

/** A size is a shape such as `2x8xH100`, or a bare number of nodes. */
export function sizeLabel(text: string): string {
  return /^\d+$/.test(text) ? plural(Number(text), 'node') : text;
}

export function profileDescription(profile: Profile): string {
  const text = profile.reason ?? profile.description;
  return !profile.available && profile.can_simulate
    ? `${text} You can simulate it: Ray schedules the GPUs, but CUDA can't use them.`
    : text;
}

export function fileName(path: string): string {
  return path.slice(path.lastIndexOf('/') + 1);
}

export function cellName(cell: CellRef): string {
  const count = cell.execution_count;
  return count === null ? fileName(cell.path) : `${fileName(cell.path)} [${count}]`;
}

/** Only an application is named, because the other libraries usually make their names up. */
export function workloadTitle({ kind, name }: Workload): string {
  const { title, hasApplications } = LIBRARIES[kind];
  return hasApplications ? `${title} ${name}` : title;
}

export function workloadNoun(kind: Workload['kind']): string {
  return LIBRARIES[kind].noun;
}

/** Names a cell's work after its functions or, if it has none, its libraries or what it created. */
export function cellTitle(cell: Cell): string {
  const { functions, workloads, held, failed_actors } = cell;
  const main = mainWorkload(cell);
  if (main) {
    return workloadTitle(main);
  }
  const actorClass = functions[0]?.actor_class;
  if (actorClass && functions.length > 1 && functions.every(f => f.actor_class === actorClass)) {
    return actorClass;
  }
  const names = [
    functions.map(({ name }) => name),
    [...new Set(workloads.map(({ kind }) => LIBRARIES[kind].title))],
    groupHolders(held).map(([holder]) => holder.name),
    failed_actors > 0 ? [failed_actors > 1 ? 'Actors' : 'Actor'] : [],
    cell.waiting.slice(0, 1).map(({ name }) => name)
  ].find(candidates => candidates.length > 0);
  if (!names) {
    return 'Earlier run';
  }
  return names.length > 2 ? `${names[0]} and ${names.length - 1} more` : names.join(', ');
}

export function taskName(task: Task): string {
  return `${task.name} #${task.index + 1}${task.rank === null ? '' : `, rank ${task.rank}`}`;
}

/** For example `parse(path='data/09.csv')`. Without its arguments, this is the name alone. */
export function taskCall(task: Task): string {
  return task.arguments === null ? task.name : `${task.name}(${task.arguments})`;
}

export function framePlace({ cell, file, line }: Frame): string {
  const shortFile = file.replace(/^.*-packages\//, '');
  return `${cell ? `cell [${cell.execution_count}]` : shortFile}, line ${line}`;
}

/** `reused` is how many of the finished calls came from saved results. */
export function countsInWords(all: Counts, reused = 0): string {
  const counts = { ...all, reused, finished: all.finished - reused };
  return (['reused', ...STATES] as const)
    .filter(state => counts[state])
    .map(state => `${number(counts[state])} ${state}`)
    .join(', ');
}

/** For example `idle actor Model`, `train × 4` or `3 Model actors, 2 pending`. */
export function holderName(...holders: HolderGroup): string {
  const [first] = holders;
  if (isManaged(first)) {
    return first.name;
  }
  const count = holders.reduce((sum, holder) => sum + holder.count, 0);
  const pending = holders.filter(holder => holder.pending).length;
  const areAllPending = pending === holders.length;
  let state = '';
  if (areAllPending) {
    state = 'pending ';
  } else if (holders.every(holder => holder.idle)) {
    state = 'idle ';
  } else if (holders.every(holder => holder.loading)) {
    state = 'loading ';
  }
  if (first.form === 'ranks') {
    return first.name.replace('%%ray', `${state}%%ray`);
  }
  if (count === 1) {
    return first.form === 'actor' ? `${state}actor ${first.name}` : `${state}${first.name}`;
  }
  if (first.form === 'task') {
    return `${first.label} × ${number(count)}`;
  }
  const text = `${number(count)} ${state}${pluralHolderName(first)}`;
  return pending > 0 && !areAllPending ? `${text}, ${number(pending)} pending` : text;
}

function pluralHolderName({ form, label, name }: Holder): string {
  switch (form) {
    case 'placement_group':
      return label ? `placement groups ${label}` : 'placement groups';
    case 'actor_group':
      return `actor groups ${label}`;
    case 'loaded':
      return `setup workers ${label}`.trim();
    default:
      return `${name} actors`;
  }
}

/** One line of a list of work, such as `The script` `python train.py`: `1 GPU`. */
export interface WorkInWords {
  /** The words before the name. Any of the three fields may be empty. */
  prefix: string;
  name: string;
  details: string;
}

/** Describes a cell's unfinished tasks and workloads, and its actors and placement groups. */
export function cellWorkInWords(cell: Cell): WorkInWords {
  const tasks = inFlight(cell);
  const details = joinWithDots([
    tasks > 0 && `${plural(tasks, 'unfinished task')} of ${cellTitle(cell)}`,
    ...[cell, ...cell.earlier_runs]
      .flatMap(({ workloads }) => workloads.filter(isAdvancing))
      .map(({ kind, name }) => `${workloadNoun(kind)} ${name}`),
    ...groupHolders(cell.held).map(holders => holderName(...holders))
  ]);
  return { prefix: '', name: cellName(cell), details };
}

export function jobInWords(job: Job): WorkInWords {
  return { prefix: 'The job', name: job.name, details: '' };
}

export function otherWorkInWords(work: OtherWork): WorkInWords {
  const { name } = work;
  const tasks = pluralIfAny(work.tasks, 'running task');
  const actors = pluralIfAny(work.actors, 'actor');
  const groups = pluralIfAny(work.placement_groups, 'placement group');
  const gpus = pluralIfAny(work.gpus, 'GPU');
  switch (work.kind) {
    case 'script':
      return { prefix: 'The script', name, details: joinWithDots([tasks, actors, groups, gpus]) };
    case 'serve_application': {
      const replicas = pluralIfAny(work.actors, 'replica');
      return { prefix: 'The application', name, details: joinWithDots([replicas, gpus]) };
    }
    case 'detached': {
      const noun = work.placement_groups > 0 && work.actors === 0 ? 'placement group' : 'actor';
      const isSeveral = work.actors + work.placement_groups > 1;
      const details = joinWithDots(isSeveral ? [tasks, actors, groups, gpus] : [tasks, gpus]);
      return { prefix: `The detached ${noun}`, name, details };
    }
    case 'notebook': {
      const created = [actors, groups].filter(Boolean).join(' and ');
      const details = joinWithDots([tasks, created && `${created} that its tasks created`, gpus]);
      return { prefix: '', name: fileName(name), details };
    }
  }
}

function pluralIfAny(count: number, noun: string): string {
  return count > 0 ? plural(count, noun) : '';
}

/** Names a GPU within its node. */
export function gpuName({ index, mig_index }: GpuUsage): string {
  return mig_index === null ? `GPU ${index}` : `GPU ${index} MIG ${mig_index}`;
}

export function gpuList(labels: readonly string[]): string {
  if (labels.length > 2) {
    return plural(labels.length, 'GPU');
  }
  return labels.map(label => `GPU ${label}`).join(' and ');
}

/** Words `GpuUsage.reserved`. */
export function gpuReservation(share: number | null): string {
  if (share === null) {
    return 'may be held';
  }
  if (share === 0) {
    return 'free';
  }
  return share < 1 ? `${Math.round(100 * share)} % reserved` : 'reserved';
}
