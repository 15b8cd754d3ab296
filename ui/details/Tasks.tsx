import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { PAGE_SIZE, Paging, lastPageOf } from '../common/Paging';
import { CancelButton, DashboardLink, LinkButton, StateName } from '../common/parts';
import { taskLog, type Run } from '../common/run';
import { actorIdOf, isUnfinished, listedCounts, total, type TaskState } from '../records/facts';
import { duration, exactDuration, joinWithDots, number, size } from '../records/format';
import type { Task } from '../records/wire';
import { taskCall } from '../records/wording';
import { distinctCalls } from './calls';

export function Tasks({ run }: { run: Run }): React.JSX.Element {
  const { cell, source, isLive } = run;
  const [{ state, page }, setQuery] = React.useState<{ state?: TaskState; page: number }>({
    page: 0
  });
  const load = React.useCallback(
    () => source.tasks({ state, offset: page * PAGE_SIZE, limit: PAGE_SIZE }),
    [source, state, page]
  );
  const loaded = useLoad(load, isLive);
  // Only the server knows the number of rows, since a call has one for each of its ranks.
  const matching = loaded.value?.total ?? 0;
  const counts = listedCounts(cell);
  const listed = state ? counts[state] : total(counts);
  if (loaded.value && page > lastPageOf(matching)) {
    setQuery({ state, page: lastPageOf(matching) });
  }
  return (
    <>
      <Paging
        counts={counts}
        state={state}
        matching={matching}
        page={page}
        onChange={(state, page) => setQuery({ state, page })}
      />
      <Loading of={loaded}>
        {({ tasks }) => (
          <>
            <table className="raylab-Table raylab-Tasks">
              <thead>
                <tr>
                  {['#', 'Task', 'State', 'Duration', 'Peak memory', 'Node', 'GPU', 'More'].map(
                    heading => (
                      <th key={heading} scope="col">
                        {heading}
                      </th>
                    )
                  )}
                </tr>
              </thead>
              <tbody>
                {distinctCalls(tasks).map((call, index) => {
                  const task = tasks[index]!;
                  return <Row key={`${task.id}/${task.rank}`} task={task} call={call} run={run} />;
                })}
              </tbody>
            </table>
            <Gaps tasks={tasks} isCut={matching < listed} run={run} />
          </>
        )}
      </Loading>
    </>
  );
}

/** Says what is missing from a page, and why. */
function Gaps(props: { tasks: readonly Task[]; isCut: boolean; run: Run }): React.JSX.Element {
  const { isSaved } = props.run;
  const tasks = props.tasks.filter(task => !actorIdOf(task.id));
  const lacksTimes = tasks.some(task => task.state === 'finished' && !task.started_at);
  const sentences = [
    isSaved && (lacksTimes || props.isCut) && 'The history keeps only part of this list.',
    !isSaved &&
      lacksTimes &&
      'Ray has no record of some of these. It keeps the latest 100,000 tasks.',
    tasks.some(task => task.arguments === null) &&
      'Where a name has no parentheses, its arguments were not kept.'
  ];
  return <p className="raylab-Quiet">{sentences.filter(Boolean).join(' ')}</p>;
}

function Row({ task, call, run }: { task: Task; call: string; run: Run }): React.JSX.Element {
  const { started_at, ended_at, state, rank } = task;
  const { dashboardUrl } = run.source;
  // A training run's rank is an actor, which can't be cancelled apart from the others.
  const actorId = actorIdOf(task.id);
  const page = actorId ? `#/actors/${actorId}` : `#/jobs/${task.job_id}/tasks/${task.id}`;
  const remarks = joinWithDots([
    task.paused && 'paused',
    task.is_nested && 'nested',
    rank !== null && `rank ${rank}`,
    task.attempt > 0 && `attempt ${task.attempt + 1}`
  ]);
  return (
    <tr>
      <td>{number(task.index + 1)}</td>
      <td className="raylab-Tasks-name">
        <div className="raylab-Row">
          <span className="raylab-Clipped" title={taskCall(task)}>
            {call}
          </span>
          {remarks && <span className="raylab-Quiet"> {remarks}</span>}
        </div>
        {state === 'failed' && (
          <LinkButton
            className="raylab-Tasks-error raylab-Clipped"
            title={task.error ?? undefined}
            onClick={() => run.showErrors(taskLog(task))}
          >
            {task.error ?? 'Show its error'}
          </LinkButton>
        )}
      </td>
      <td>
        <StateName state={state} />
      </td>
      <td>
        {started_at && ended_at && exactDuration(ended_at - started_at)}
        {started_at && !ended_at && state === 'running' && duration(run.now - started_at)}
      </td>
      <td>
        {joinWithDots([
          task.peak_memory && size(task.peak_memory),
          task.peak_gpu_memory && `GPU ${size(task.peak_gpu_memory)}`
        ])}
      </td>
      <td>{task.node}</td>
      <td className="raylab-Tasks-gpus">{task.gpus.join(', ')}</td>
      <td className="raylab-Table-actions">
        {!run.isSaved && <DashboardLink href={dashboardUrl + page}>Dashboard</DashboardLink>}
        {(started_at || actorId || task.attempt > 0 || state === 'failed') && (
          <LinkButton onClick={() => run.showLog(taskLog(task))}>Log</LinkButton>
        )}
        {task.stack_url && (
          <LinkButton onClick={() => run.showStack(taskLog(task))}>Stack</LinkButton>
        )}
        {isUnfinished(task) && !actorId && !run.isSaved && (
          <CancelButton
            target={`task ${task.index + 1}${rank === null ? '' : `, rank ${rank}`}`}
            isRunning={state === 'running'}
            onCancel={force => run.actions.cancelRun(run.cell, force, task.id)}
          />
        )}
      </td>
    </tr>
  );
}
