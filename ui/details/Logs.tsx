import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { useLoad } from '../hooks';
import { actorIdOf } from '../records';
import type { LogTarget, Run } from '../run';
import { taskLog } from '../wording';
import { Loading } from './Loading';

const STREAMS = [
  ['out', 'Standard output'],
  ['err', 'Standard error']
] as const;

export function Logs({ run }: { run: Run }): React.JSX.Element {
  const [chosen, setChosen] = React.useState<{ id: string; attempt: number }>();
  return (
    <Loading of={useLoad(run.source.timeline, run.isLive)}>
      {page => {
        const targets = new Map<string, LogTarget>(run.log ? [[run.log.id, run.log]] : []);
        for (const task of page.tasks.filter(({ started_at }) => started_at)) {
          const target = taskLog(task);
          // Deleting first keeps the options in the order of the tasks, whichever is chosen.
          targets.delete(task.id);
          targets.set(task.id, { ...target, name: `${target.name} (${task.state})` });
        }
        const options = [...targets.values()];
        const target = run.log ? targets.get(run.log.id) : options[0];
        if (!target) {
          return <p className="raylab-Quiet">No task has started.</p>;
        }
        const latest = target.attempt ?? 0;
        const attempt = chosen?.id === target.id ? chosen.attempt : target.attempt;
        return (
          <>
            <div className="raylab-Tools">
              <span role="group">
                <HTMLSelect
                  aria-label="Task"
                  value={target.id}
                  onChange={event => run.setLog(targets.get(event.target.value)!)}
                  options={options.map(({ id, name }) => ({ value: id, label: name }))}
                />
                {latest > 0 && (
                  <HTMLSelect
                    aria-label="Attempt"
                    value={attempt}
                    onChange={event => setChosen({ id: target.id, attempt: +event.target.value })}
                    options={Array.from({ length: latest + 1 }, (_, value) => ({
                      value,
                      label: `attempt ${value + 1}`
                    }))}
                  />
                )}
              </span>
              {page.total > page.tasks.length && (
                <span className="raylab-Quiet">For an earlier task, choose Log under Tasks.</span>
              )}
            </div>
            <Log key={`${target.id}/${attempt}`} run={run} taskId={target.id} attempt={attempt} />
          </>
        );
      }}
    </Loading>
  );
}

function Log(props: { run: Run; taskId: string; attempt?: number }): React.JSX.Element {
  const { taskId, attempt } = props;
  const { source, isLive } = props.run;
  const load = React.useCallback(() => source.log(taskId, attempt), [source, taskId, attempt]);
  const actorId = actorIdOf(taskId);
  const query = actorId
    ? `actor_id=${actorId}`
    : `task_id=${taskId}&attempt_number=${attempt ?? 0}`;
  return (
    <Loading of={useLoad(load, isLive)}>
      {log => (
        <>
          {!log.out && !log.err && (
            <p className="raylab-Quiet">{actorId ? 'It' : 'This task'} has printed nothing.</p>
          )}
          {STREAMS.filter(([suffix]) => log[suffix]).map(([suffix, label]) => (
            <React.Fragment key={suffix}>
              <p className="raylab-Quiet">
                {label}
                {log.truncated && ', from the end'} ·{' '}
                <a
                  className="raylab-Link"
                  href={`${source.dashboardUrl}api/v0/logs/file?${query}&suffix=${suffix}&lines=-1`}
                  download={`${actorId ?? taskId}.${suffix}`}
                >
                  Download all
                </a>
              </p>
              <pre className="raylab-Pre" tabIndex={0} aria-label={label}>
                {log[suffix]}
              </pre>
            </React.Fragment>
          ))}
        </>
      )}
    </Loading>
  );
}
