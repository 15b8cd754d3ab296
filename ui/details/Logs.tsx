import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import { useLoad } from '../hooks';
import { taskName } from '../wording';
import { Loading } from './Loading';
import type { TabProps } from './source';

export function Logs(props: TabProps): React.JSX.Element {
  const loaded = useLoad(props.source.timeline, props.isLive);
  return (
    <Loading of={loaded}>
      {page => {
        const tasks = page.tasks.filter(task => task.started_at);
        const taskId = props.logTaskId ?? tasks[0]?.id;
        if (!taskId) {
          return <p className="raylab-Quiet">No task has started.</p>;
        }
        return (
          <>
            <div className="raylab-Tools">
              <HTMLSelect
                aria-label="Task"
                value={taskId}
                onChange={event => props.onShowLog(event.target.value)}
              >
                {!tasks.some(task => task.id === taskId) && (
                  <option value={taskId}>task {taskId.slice(0, 8)}</option>
                )}
                {tasks.map(task => (
                  <option key={task.id} value={task.id}>
                    {taskName(task)} ({task.state})
                  </option>
                ))}
              </HTMLSelect>
              {page.total > page.tasks.length && (
                <span className="raylab-Quiet">For an earlier task, choose Log under Tasks.</span>
              )}
            </div>
            <Log key={taskId} taskId={taskId} {...props} />
          </>
        );
      }}
    </Loading>
  );
}

function Log({ taskId, source, isLive }: TabProps & { taskId: string }): React.JSX.Element {
  const load = React.useCallback(() => source.log(taskId), [source, taskId]);
  const streams = [
    ['out', 'Standard output'],
    ['err', 'Standard error']
  ] as const;
  return (
    <Loading of={useLoad(load, isLive)}>
      {log => (
        <>
          {!log.out && !log.err && <p className="raylab-Quiet">This task has printed nothing.</p>}
          {streams
            .filter(([suffix]) => log[suffix])
            .map(([suffix, label]) => (
              <React.Fragment key={suffix}>
                <p className="raylab-Quiet">
                  {label}
                  {log.truncated && ', from the end'} ·{' '}
                  <a
                    className="raylab-Link"
                    href={`${source.dashboardUrl}api/v0/logs/file?task_id=${taskId}&suffix=${suffix}&lines=-1`}
                    download={`${taskId}.${suffix}`}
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
