import * as React from 'react';

import { duration, exactDuration, number } from '../format';
import { useLoad } from '../hooks';
import { CancelButton, LinkButton, SmallButton } from '../parts';
import { STATES, total, type TaskState } from '../records';
import type { Task } from '../wire';
import { Loading } from './Loading';
import type { TabProps } from './source';

const PAGE_SIZE = 10;

export function Tasks(props: TabProps): React.JSX.Element {
  const { cell, source, isLive } = props;
  const [state, setState] = React.useState<TaskState>();
  const [page, setPage] = React.useState(0);
  const matching = state ? cell.counts[state] : total(cell.counts);
  const lastPage = Math.max(0, Math.ceil(matching / PAGE_SIZE) - 1);
  const currentPage = Math.min(page, lastPage);
  const offset = currentPage * PAGE_SIZE;
  const load = React.useCallback(
    () => source.tasks({ state, offset, limit: PAGE_SIZE }),
    [source, state, offset]
  );
  const loaded = useLoad(load, isLive);
  const pageButtons = [
    ['First page', '«', 0],
    ['Previous page', '‹', Math.max(0, currentPage - 1)],
    ['Next page', '›', Math.min(lastPage, currentPage + 1)],
    ['Last page', '»', lastPage]
  ] as const;
  return (
    <>
      <div className="raylab-Tools">
        <span role="group" aria-label="Filter by state">
          {[undefined, ...STATES.filter(s => cell.counts[s] || s === state)].map(option => (
            <SmallButton
              key={option ?? 'all'}
              aria-pressed={option === state}
              onClick={() => {
                setState(option);
                setPage(0);
              }}
            >
              {option ?? 'all'} {number(option ? cell.counts[option] : total(cell.counts))}
            </SmallButton>
          ))}
        </span>
        {lastPage > 0 && (
          <span role="group" aria-label="Pages">
            {number(offset + 1)}–{number(Math.min(matching, offset + PAGE_SIZE))} of{' '}
            {number(matching)}
            {pageButtons.map(([label, symbol, targetPage]) => (
              <SmallButton
                key={label}
                aria-label={label}
                disabled={targetPage === currentPage}
                onClick={() => setPage(targetPage)}
              >
                {symbol}
              </SmallButton>
            ))}
          </span>
        )}
      </div>
      <Loading of={loaded}>
        {({ tasks }) => (
          <>
            <table className="raylab-Table">
              <thead>
                <tr>
                  {['#', 'Task', 'State', 'Duration', 'Node', 'GPU', 'More'].map(heading => (
                    <th key={heading} scope="col">
                      {heading}
                    </th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {tasks.map(task => (
                  <Row key={task.id} task={task} {...props} />
                ))}
              </tbody>
            </table>
            {tasks.some(task => task.state === 'finished' && !task.started_at) && (
              <p className="raylab-Quiet">
                Ray has no record of some of these. It keeps the latest 100,000 tasks.
              </p>
            )}
          </>
        )}
      </Loading>
    </>
  );
}

function Row({ task, cell, now, actions, source, onShowLog }: TabProps & { task: Task }) {
  const { started_at, ended_at, state } = task;
  const link = (text: string, path: string) => (
    <a className="raylab-Link" href={source.dashboardUrl + path} target="_blank" rel="noreferrer">
      {text}
    </a>
  );
  return (
    <tr>
      <td>{number(task.index + 1)}</td>
      <td className="raylab-Clipped" title={task.name}>
        {task.name}
      </td>
      <td>
        <span className={`raylab-Swatch raylab-Fill raylab-mod-${state}`} />
        {state}
      </td>
      <td>
        {started_at && ended_at && exactDuration(ended_at - started_at)}
        {started_at && !ended_at && state === 'running' && duration(now - started_at)}
      </td>
      <td>{task.node}</td>
      <td>{task.gpus.join(', ')}</td>
      <td className="raylab-Table-actions">
        {link('Dashboard', `#/jobs/${task.job_id}/tasks/${task.id}`)}
        {started_at && <LinkButton onClick={() => onShowLog(task.id)}>Log</LinkButton>}
        {task.stack_url && link('Stack', task.stack_url)}
        {(state === 'waiting' || state === 'running') && (
          <CancelButton
            target={`task ${task.index + 1}`}
            isRunning={state === 'running'}
            onCancel={force => actions.cancel(cell, force, task.id)}
          />
        )}
      </td>
    </tr>
  );
}
