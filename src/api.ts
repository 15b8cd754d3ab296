import { URLExt } from '@jupyterlab/coreutils';
import { ServerConnection } from '@jupyterlab/services';

import type { DetailSource } from '../ui/common/detail-source';
import { RequestError } from '../ui/common/errors';
import type * as wire from '../ui/records/wire';

type Query = Record<string, string | number | boolean | undefined>;

function jobRoute({ cluster_id, id }: wire.Job): string {
  return `clusters/${encodeURIComponent(cluster_id)}/jobs/${encodeURIComponent(id)}`;
}

/** RayLab's routes on the Jupyter server. Every method rejects with a `RequestError`. */
export class Api {
  constructor(private readonly _settings: ServerConnection.ISettings) {}

  async profiles(): Promise<wire.Profile[]> {
    return (await this._request<{ profiles: wire.Profile[] }>('GET', 'profiles')).profiles;
  }

  async environments(): Promise<wire.Environment[]> {
    return (await this._request<{ environments: wire.Environment[] }>('GET', 'environments'))
      .environments;
  }

  select(selection: Partial<wire.Selection>): Promise<wire.Selection> {
    return this._request('PUT', 'selection', selection);
  }

  init(request: Partial<wire.InitRequest>): Promise<wire.Cluster> {
    return this._request('POST', 'ray_init', request);
  }

  stop(id: string): Promise<void> {
    return this._request('DELETE', `clusters/${encodeURIComponent(id)}`);
  }

  scale(id: string, request: wire.ScaleRequest): Promise<wire.Cluster> {
    return this._request('POST', `clusters/${encodeURIComponent(id)}/scale`, request);
  }

  cancel(request: Partial<wire.CancelRequest>): Promise<wire.CancelResult> {
    return this._request('POST', 'cancel', request);
  }

  release(request: Partial<wire.ReleaseRequest>): Promise<void> {
    return this._request('POST', 'release', request);
  }

  deleteApplication(clusterId: string, name: string): Promise<void> {
    const cluster = encodeURIComponent(clusterId);
    return this._request('DELETE', `clusters/${cluster}/applications/${encodeURIComponent(name)}`);
  }

  detailSource(clusterId: string, run: string): DetailSource {
    return {
      tasks: query => this._get('tasks', { run, ...query }),
      timeline: () => this._get('timeline', { run }),
      errors: async task_id =>
        (await this._get<{ errors: wire.ErrorGroup[] }>('errors', { run, task_id })).errors,
      stack: async task_id =>
        (await this._get<{ threads: wire.ThreadStack[] }>('stack', { run, task_id })).threads,
      profile: async task_id =>
        (await this._get<{ samples: wire.Sample[] }>('flame', { run, task_id })).samples,
      numbers: () => this._get('numbers', { run }),
      output: () => this._get('output', { run }),
      log: (task_id, attempt) => this._get('log', { run, task_id, attempt }),
      dashboardUrl: this.dashboardUrl(clusterId)
    };
  }

  charts(clusterId: string, query: Query): Promise<wire.ClusterCharts> {
    return this._get(`clusters/${encodeURIComponent(clusterId)}/charts`, query);
  }

  objects(clusterId: string): Promise<wire.ObjectStore> {
    return this._request('GET', `clusters/${encodeURIComponent(clusterId)}/objects`);
  }

  submitNotebook(request: wire.NotebookRequest): Promise<wire.Job> {
    return this._request('POST', 'notebooks', request);
  }

  prompt(kernel_id: string, pause: string): Promise<wire.Prompt> {
    return this._get('prompt', { kernel_id, pause });
  }

  enterCommand(request: wire.PromptRequest): Promise<void> {
    return this._request('POST', 'prompt', request);
  }

  readonly history = (query: {
    path?: string;
    run?: string;
    latest?: boolean;
    limit: number;
  }): Promise<wire.HistoryPage> => this._get('history', query);

  /** Without an id, this deletes every run. */
  deleteHistory(id?: string): Promise<void> {
    return this._request(
      'DELETE',
      id === undefined ? 'history' : `history/${encodeURIComponent(id)}`
    );
  }

  async jobLog(job: wire.Job): Promise<string> {
    return (await this._request<{ log: string }>('GET', `${jobRoute(job)}/log`)).log;
  }

  stopJob(job: wire.Job): Promise<void> {
    return this._request('POST', `${jobRoute(job)}/stop`);
  }

  readonly doctor = async (): Promise<wire.Finding[]> =>
    (await this._request<{ findings: wire.Finding[] }>('GET', 'doctor')).findings;

  dashboardUrl(clusterId: string): string {
    const root = URLExt.join(this._settings.baseUrl, 'raylab/dashboard');
    return `${root}/${encodeURIComponent(clusterId)}/`;
  }

  openEvents(): WebSocket {
    const { wsUrl, token, appendToken, WebSocket } = this._settings;
    const query = URLExt.objectToQueryString({
      nodes: 'changed',
      ...(appendToken && token && { token })
    });
    return new WebSocket(URLExt.join(wsUrl, 'raylab/api/events') + query);
  }

  private _get<T>(route: string, parameters: Query): Promise<T> {
    const query = new URLSearchParams();
    for (const [name, value] of Object.entries(parameters)) {
      if (value !== undefined) {
        query.set(name, String(value));
      }
    }
    return this._request('GET', `${route}?${query}`);
  }

  private async _request<T>(method: string, route: string, body?: object): Promise<T> {
    const url = `${URLExt.join(this._settings.baseUrl, 'raylab/api')}/${route}`;
    const init = { method, body: body && JSON.stringify(body) };
    const response = await ServerConnection.makeRequest(url, init, this._settings).catch(() => {
      throw new RequestError({
        code: 'unreachable',
        message: "The Jupyter server doesn't answer."
      });
    });
    const content = await response.json().catch(() => undefined);
    if (response.ok) {
      return content;
    }
    if (content?.code) {
      throw new RequestError(content);
    }
    throw new RequestError(
      response.status === 404
        ? {
            code: 'not_enabled',
            message: "RayLab's server extension is not running.",
            hint: 'Restart Jupyter, which loads it.'
          }
        : { code: 'unreachable', message: `The server answered with status ${response.status}.` }
    );
  }
}
