import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { taskLog, type LogTarget, type Run } from '../common/run';
import { actorIdOf, hasTaskList, isSavedJob } from '../records/facts';
import { Terminal } from './Terminal';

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
        if (isSavedJob(run.cell)) {
          targets.set('', { id: '', name: 'The job' });
        }
        for (const task of page.tasks.filter(t => t.started_at || t.state === 'failed')) {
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
        // The history has only the last attempt's log.
        const latest = run.isSaved ? 0 : (target.attempt ?? 0);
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
                <span className="raylab-Quiet">
                  {hasTaskList(run.cell)
                    ? 'For an earlier task, choose Log under Tasks.'
                    : `These are the latest ${page.tasks.length} tasks.`}
                </span>
              )}
            </div>
            <Log
              key={`${target.id}/${attempt}`}
              run={run}
              taskId={target.id || undefined}
              attempt={attempt}
            />
          </>
        );
      }}
    </Loading>
  );
}

function Log(props: { run: Run; taskId?: string; attempt?: number }): React.JSX.Element {
  const { taskId, attempt } = props;
  const { source, isLive } = props.run;
  const load = React.useCallback(() => source.log(taskId, attempt), [source, taskId, attempt]);
  const actorId = taskId && actorIdOf(taskId);
  return (
    <Loading of={useLoad(load, isLive)}>
      {log => (
        <>
          {!log.out && !log.err ? (
            <p className="raylab-Quiet">
              {actorId || !taskId ? 'It' : 'This task'} has printed nothing.
            </p>
          ) : (
            <p className="raylab-Quiet">{log.note}</p>
          )}
          {STREAMS.filter(([suffix]) => log[suffix]).map(([suffix, label]) => (
            <React.Fragment key={suffix}>
              <p className="raylab-Quiet">
                {taskId ? label : 'Output'}
                {log.truncated && ', from the end'}
                {log.downloads[suffix] && (
                  <>
                    {' · '}
                    <a
                      className="raylab-Link"
                      href={source.dashboardUrl + log.downloads[suffix]}
                      download={`${actorId ?? taskId}.${suffix}`}
                    >
                      Download all
                    </a>
                  </>
                )}
              </p>
              <Terminal text={log[suffix]} label={label} />
            </React.Fragment>
          ))}
        </>
      )}
    </Loading>
  );
}
